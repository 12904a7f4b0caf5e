# Events enter past the source, so the signature plays no part here.
tests:
  - name: the kind of event is logged with its body
    events:
      - {data: {ref: refs/heads/main}, meta: {headers: {x-github-event: push}}}
    expect:
      show:
        received: [{ref: refs/heads/main}]
        meta: [{headers: {x-github-event: push}}]
