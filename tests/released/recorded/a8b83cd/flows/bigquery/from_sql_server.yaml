# Copies the orders placed since a date from SQL Server into BigQuery, 10,000 rows at a time. Decimals keep every digit.
#
# flowgen run examples/bigquery/from_sql_server.yaml --credentials DIR
flow:
  tasks:
    - generate:
        name: once
        count: 1
        payload: {since: "2026-01-01"}
    - mssql_query:
        name: orders
        credentials_path: mssql/login.json
        query: SELECT id, customer, total, placed FROM orders WHERE placed >= @p1
        parameters: ["{{event.data.since}}"]
    - gcp_bigquery_storage_write:
        name: warehouse
        project_id: my-project
        dataset_id: shop
        table_id: orders
