"""The part of the compiler that only gradients need. It is imported at their first use."""

