"""What a turn costs: beside other frameworks, and through each of Toolgate's interfaces."""
