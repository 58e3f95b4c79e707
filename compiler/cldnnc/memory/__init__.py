"""Orders the steps of a plan and packs its buffers into one arena."""
