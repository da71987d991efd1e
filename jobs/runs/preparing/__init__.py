"""From a job to a run folder that is ready for samples."""
