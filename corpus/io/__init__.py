"""File access for local disks, HTTP servers and object stores."""
