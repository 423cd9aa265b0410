"""What a run leaves behind: the format (`schema`), the `folder`, and how it is shown."""
