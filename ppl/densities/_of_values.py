ValueGradient = None
