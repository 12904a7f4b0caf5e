# Has a model sort a review, in a fixed shape. MODEL_URL is any server with OpenAI's API, such as Ollama.
#
# MODEL_URL=http://localhost:11434/v1 flowgen run examples/ai/classify.yaml --resources examples/ai/resources
flow:
  tasks:
    - generate:
        name: review
        count: 1
        payload: {text: "The kettle came after nine days, and it leaks."}
    - ai_completion:
        name: mood
        provider: custom
        endpoint: "{{env.MODEL_URL}}"
        model: llama3.2
        static_context: [{resource: terms.md}]
        prompt: "How does this customer feel? {{event.data.text}}"
        output_schema:
          type: object
          properties: {mood: {enum: [happy, neutral, unhappy]}}
          required: [mood]
    - script:
        name: parsed
        code: parse_json(event.data.text)
    - log:
        name: show
