# Lands a stream of orders as Parquet, partitioned by day and region. An order is acknowledged once its file is stored.
# LAKE_URL is a folder such as s3://my-bucket/lake or file:///tmp/lake.
#
# flowgen run examples/object_store/stream_to_parquet.yaml --resources examples/object_store/resources
flow:
  tasks:
    - nats_jetstream_subscriber:
        name: orders
        url: "{{env.NATS_URL}}"
        subject: "orders.>"
        stream: {name: ORDERS, create_or_update: true}
    - buffer:
        name: batch
        size: 10000
        timeout: 20s
    - convert:
        name: typed
        target_format: arrow
        schema: {resource: order.json}
        extra_columns: fail
    - object_store:
        name: lake
        operation: write
        path: "{{env.LAKE_URL}}/orders"
        compression: zstd
        hive_partition_options:
          partition_keys: [EventDate, region]
