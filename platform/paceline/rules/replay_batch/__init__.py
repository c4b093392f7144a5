"""Train on one batch over and over, which shows the most that faster loading could gain."""
