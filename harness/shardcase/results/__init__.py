"""What a command leaves behind, as data: the stored formats, their exit codes, and the `folder`.

Nothing here renders a result for a reader. That is the job of `reporting`.
"""
