"""The Messages API: requests, replies, errors, prices, and keeping the history within the window."""
