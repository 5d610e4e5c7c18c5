"""A JSON scanner that reads arrays of records straight into columns, on all threads.

numbers   decimal text to the nearest double
syntax    step over any JSON value, checking it
keys      which of the wanted keys a key is
records   the kernel that fills columns from one window of a file
source    a file's bytes, a window at a time
stream    a whole array of records, in chunks
document  the top level of a file

Every kernel here reads text that is followed by `PADDING` zero bytes. A zero is valid nowhere in
JSON, so each loop stops at the end of the text without testing for it.
"""
