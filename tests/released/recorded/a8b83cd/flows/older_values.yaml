# Values that load although the schema does not list them.
flow:
  tasks:
    - nats_jetstream_subscriber:
        {name: read, subject: orders, max_deliver: -1, ack_timeout: none, stream: {name: orders, discard: Old}}
    - salesforce_bulkapi_query_job:
        name: export
        operation: create
        credentials_path: salesforce.json
        query: SELECT Id FROM Account
        query_operation: query_all
    - gcp_bigquery_job:
        name: load
        operation: create
        project_id: shop
        source_uris: [gs://shop/orders.csv]
        source_format: csv
        destination_table: {project_id: shop, dataset_id: sales, table_id: orders}
        schema: [{name: id, type: STRING, mode: REQUIRED}]
