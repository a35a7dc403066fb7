# Examples, in US dollars per million tokens at standard rates. Prices change often: copy this file,
# put in today's, and give it to `specwatch bench --prices`.
hosted:
  - name: Anthropic Claude Opus 5.5
    input: 4
    output: 20
    date: read 2026-12-25, in an archived copy
    source: https://platform.claude.com/docs/en/about-claude/pricing
  - name: OpenAI GPT-6.1 Sol
    input: 2
    output: 10
    date: 2026-11-05, as quoted by API Evangelist
    source: https://developers.openai.com/api/docs/pricing
  - name: OpenAI GPT-6 Luna
    input: 0.10
    output: 0.50
    date: 2026-11-05, as quoted by API Evangelist
    source: https://developers.openai.com/api/docs/pricing
