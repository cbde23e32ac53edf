"""Decides what a tracker lacks, and delivers it. Knows no format and no tracker."""
