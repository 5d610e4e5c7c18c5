"""Score trackers by HOTA, CLEAR and Identity, exactly as TrackEval does.

reading        both sides, through the readers and the join of mAP, with each box's id
mot_challenge  that benchmark's folders, seqmaps and rules
videos         each image's video and frame
pairing        which frame of the labels each of the tracker's is
frames         the sparse overlaps of each frame, and the boxes that are pardoned
hota, clear    the three ways to match
scoring        from those to the counts of each class in each video
figures        from counts to figures
mistakes       warnings about the input
result         one tracker's result, with its `events`; `compare` has that of two
"""
