"""What a method that improves prompts, workflows or playbooks needs in order to run on a store."""
