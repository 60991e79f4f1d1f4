"""What stands for a model's values while it is translated."""
