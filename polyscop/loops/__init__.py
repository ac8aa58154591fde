"""The loop IR, which lies between schedules and back ends."""
