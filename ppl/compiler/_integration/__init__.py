"""The passes that integrate draws out. They come between staging and the purposes."""
