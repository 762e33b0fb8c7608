name: prefect-gitea
description: Give a prompt to a coding agent. Its changes stay in the working tree.

inputs:
  prompt:
    description: What the agent should do.
    required: true
  model:
    description: The model. By default, OPENAI_MODEL.
    default: ""
  session:
    description: A name by which a later step continues this conversation.
    default: ""
  working-directory:
    description: The folder to work in.
    default: .
  sandbox:
    description: >-
      `off` runs the model's commands unconfined, for a throwaway container in which the sandbox
      cannot start. By default the step fails there.
    default: ""

outputs:
  success:
    description: "`true` or `false`."
    value: ${{ steps.agent.outputs.success }}
  output:
    description: The agent's answer.
    value: ${{ steps.agent.outputs.output }}
  json:
    description: The whole result, as one JSON object.
    value: ${{ steps.agent.outputs.json }}

runs:
  using: composite
  steps:
    # Inputs travel as variables. Written into the script, they would be run as shell code.
    - id: agent
      shell: bash
      env:
        ACTION_FOLDER: ${{ github.action_path }}
        ACTION_PROMPT: ${{ inputs.prompt }}
        ACTION_MODEL: ${{ inputs.model }}
        ACTION_SESSION: ${{ inputs.session }}
        ACTION_DIRECTORY: ${{ inputs.working-directory }}
        ACTION_SANDBOX: ${{ inputs.sandbox }}
      run: exec python3 -I "$ACTION_FOLDER/deployments/ci_step.py"
