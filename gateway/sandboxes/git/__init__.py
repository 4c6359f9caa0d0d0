"""Git's files and formats. Nothing here runs git: that is never safe in a workspace."""
