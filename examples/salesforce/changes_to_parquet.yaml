# Account changes go to NATS as they happen, and from there to Parquet in batches. NATS keeps them for longer than
# Salesforce's three days, and other flows can read them too.
#
# flowgen run examples/salesforce/changes_to_parquet.yaml --credentials DIR
flow:
  tasks:
    - salesforce_pubsubapi_subscriber:
        name: changes
        credentials_path: salesforce/login.json
        topic: {name: /data/AccountChangeEvent}
        decode_bitmaps: true
        split_name: true
    - nats_jetstream_publisher:
        name: keep
        url: "{{env.NATS_URL}}"
        subject: salesforce.accounts
        stream: {name: SALESFORCE, create_or_update: true}

    - nats_jetstream_subscriber:
        name: stored
        url: "{{env.NATS_URL}}"
        subject: salesforce.accounts
        stream: {name: SALESFORCE, create_or_update: true}
    - buffer:
        name: batch
        size: 10000
        timeout: 20s
    - object_store:
        name: lake
        operation: write
        path: "{{env.LAKE_URL}}/accounts"
        format: parquet
        hive_partition_options: {partition_keys: [EventDate]}
