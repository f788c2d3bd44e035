"""The asyncio daemon: supervision, publishing, control and the journal."""
