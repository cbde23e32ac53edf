"""From one file to its `Facts`. Nothing here judges another file, or knows a tracker."""
