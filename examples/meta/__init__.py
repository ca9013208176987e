"""The parts of maml.py: tasks, the policy, rollouts, workers and reports."""
