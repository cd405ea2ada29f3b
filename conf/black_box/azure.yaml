# Azure OpenAI. It has the keys of openai.yaml.
defaults: [openai, _self_]

provider: azure
model: gpt-6-luna # the deployment's name
base_url: ${oc.env:AZURE_OPENAI_ENDPOINT,null} # a URL without a path gets /openai/v1
api_key_env: AZURE_OPENAI_API_KEY
headers_env:
  api-key: ${..api_key_env}
