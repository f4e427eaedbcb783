"""Pixel-space attacks, built from a goal, a norm and a step rule; and their health checks."""
