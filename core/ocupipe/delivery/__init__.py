"""Keeps what each output holds equal to the record.

`snapshot` says what a visit's report would hold now. `planning` compares that with what was sent, and queues a report,
a correction or a withdrawal. `worker` hands the queued deliveries to the output's plugin.
"""
