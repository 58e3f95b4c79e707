"""`--pad`: which axes a padded dimension sets, and whether the model ignores what is appended."""
