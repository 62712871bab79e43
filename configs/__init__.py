"""Named settings, for `-c NAME`."""
