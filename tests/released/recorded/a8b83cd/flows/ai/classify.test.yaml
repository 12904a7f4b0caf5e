tests:
  - name: the review goes into the prompt, and the answer is parsed
    stubs:
      mood: {result: {text: '{"mood": "unhappy"}'}}
    expect:
      mood:
        fields: [{prompt: "How does this customer feel? The kettle came after nine days, and it leaks."}]
      show: {received: [{mood: unhappy}]}

  - name: an answer that is not JSON fails
    events: [{acked: false}]
    stubs:
      mood: {result: {text: Rather cross.}}
    expect:
      show: {received: []}
