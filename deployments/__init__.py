"""The flows as a service: deployments, the webhook receiver and the stacks they run on."""
