# Exports every account to Parquet, one page of 10,000 rows at a time.
#
# LAKE_URL=file:///tmp/lake flowgen run examples/salesforce/bulk_export.yaml --credentials DIR
flow:
  tasks:
    - generate:
        name: once
        count: 1
    - salesforce_bulkapi_query_job:
        name: job
        credentials_path: salesforce/login.json
        operation: create
        query: SELECT Id, Name, NumberOfEmployees, AnnualRevenue, CreatedDate FROM Account
        wait: true
    - salesforce_bulkapi_query_job:
        name: rows
        credentials_path: salesforce/login.json
        operation: get_results
        job_id: "{{event.data.id}}"
    - object_store:
        name: lake
        operation: write
        path: "{{env.LAKE_URL}}/accounts"
