"""Finding which elements of one tensor another one holds, by their values.

An optimizer's tensors are found in their own rank's weights, and those in the reference's.

selections.py    a set of elements, and a piece: some elements of one tensor that are another's
weights.py       a rank's weights, and where its optimizer's tensors lie in them
partitions.py    flat partitions and master copies
shards.py        the ways in which a shard may have been cut from a parameter
recording.py     the reference's trace, read back as whole parameters
placement.py     a rank's weights in the reference's parameters
"""
