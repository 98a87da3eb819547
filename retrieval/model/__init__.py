"""What serving has from training: the bundle, its spec, plan, networks and catalogue, and their files."""
