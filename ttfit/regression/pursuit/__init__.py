"""The learner that fits functions of sums, by projection pursuit."""
