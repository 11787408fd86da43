"""--git-write: a private copy of the git folder, and the allow-list by which changes come back."""
