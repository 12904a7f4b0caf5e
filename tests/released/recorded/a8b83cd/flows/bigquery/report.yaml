# Reads BigQuery in both ways: a query with a parameter, and some columns of a table through the Storage Read API.
#
# flowgen run examples/bigquery/report.yaml
flow:
  tasks:
    - generate:
        name: once
        count: 1
        payload: {least: 100}
    - gcp_bigquery_query:
        name: totals
        project_id: my-project
        default_dataset: shop
        query: SELECT customer, SUM(total) AS total FROM orders WHERE total >= @least GROUP BY customer
        parameters: {least: "{{event.data.least}}"}
    - gcp_bigquery_storage_read:
        name: rows
        depends_on: [once]
        project_id: my-project
        dataset_id: shop
        table_id: orders
        selected_fields: [id, total]
        row_restriction: total >= {{event.data.least}}
    - log:
        name: show
        depends_on: [totals, rows]
