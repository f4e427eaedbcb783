"""Does the wrong label get past the safeguards, and change what the car does?"""
