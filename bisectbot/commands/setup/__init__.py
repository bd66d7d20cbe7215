"""What the commands share: reading the request, planning the job and setting up its runner."""
