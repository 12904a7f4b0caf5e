tests:
  - name: it waits for the job that it made
    stubs:
      load: {result: {jobReference: {jobId: job-7}}}
      wait: {result: {status: {state: DONE}}}
    expect:
      wait: {fields: [{job_id: job-7}]}
      show: {received: [{status: {state: DONE}}]}
