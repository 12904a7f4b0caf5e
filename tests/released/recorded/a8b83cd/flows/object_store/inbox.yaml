# Turns each CSV file in $DATA/inbox into Parquet, and deletes it only once all of its rows are written.
#
# DATA=/tmp/data flowgen run examples/object_store/inbox.yaml
flow:
  tasks:
    - generate:
        name: tick
        interval: 5s
    - object_store:
        name: inbox
        operation: read
        path: "file://{{env.DATA}}/inbox/*.csv"
        batch_size: 100000
        delete_after_read: true
    - object_store:
        name: parquet
        operation: write
        path: "file://{{env.DATA}}/parquet"
        compression: zstd
