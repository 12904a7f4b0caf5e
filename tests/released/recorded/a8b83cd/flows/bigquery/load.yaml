# Loads Parquet files from Cloud Storage into a table, and waits for the job's end.
#
# flowgen run examples/bigquery/load.yaml
flow:
  tasks:
    - generate:
        name: once
        count: 1
    - gcp_bigquery_job:
        name: load
        operation: create
        project_id: my-project
        source_uris: ["gs://my-bucket/lake/orders/*.parquet"]
        source_format: parquet
        destination_table: {project_id: my-project, dataset_id: shop, table_id: orders}
    - gcp_bigquery_job:
        name: wait
        operation: get
        project_id: my-project
        job_id: "{{event.data.jobReference.jobId}}"
    - log:
        name: show
