"""Image and video files to 8-bit sRGB, and back."""
