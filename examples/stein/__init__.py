"""What the Stein examples share: settings, networks, rollouts, training and reports."""
