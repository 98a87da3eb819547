"""The nightly job: `refresh` and `rollback`, in `jobs.py`. `training/nightly/` makes and judges tonight's model."""
