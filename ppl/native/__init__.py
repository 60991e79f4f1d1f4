"""Private: turns the package's own kernels, which are plain Python, into machine code.

Importing this loads none of LLVM, and code that is in the cache needs no front end.
"""

from ppl.native import _intrinsics as intrinsics
from ppl.native._digests import digest_of, files_digest, linked_by, package_digest
from ppl.native._intrinsics import Array, Flags, Ints, address_of, vector_range
from ppl.native._kernel import front_end, kernel
from ppl.native._machine import machine_code
