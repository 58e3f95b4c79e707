"""What the commands that look into a bundle do: describe, compare, time and bisect it."""
