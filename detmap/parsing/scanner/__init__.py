"""A JSON scanner that reads arrays of records straight into columns, on all threads.

numbers   decimal text to the nearest double
syntax    step over any JSON value, checking it
template  records that are like an earlier one, a column at a time
records   any record, and all those of one window of a file
chunks    the kernel that takes a chunk from the file to the finished columns
source    a file's bytes, a window at a time
stream    a whole array of records
document  the top level of a file

Every kernel here reads text that is followed by `PADDING` zero bytes. A zero is valid nowhere in
JSON, so each loop stops at the end of the text without testing for it.
"""
