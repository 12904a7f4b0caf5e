tests:
  - name: only errors are kept
    events:
      - data: {level: info, message: started}
      - data: {level: error, message: the disk is full}
    expect:
      keep: {received: [{level: error, message: the disk is full}]}

  - name: a line is not acked while it cannot be written
    events:
      - {data: {level: error}, acked: false}
    stubs:
      keep: {error: no space left, transient: true}
