"""What a running loop shows the outside: metrics, health, a read-only API and a page."""
