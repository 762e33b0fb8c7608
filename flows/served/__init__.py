"""The flows behind the deployments: the ordinary ones, with a status comment and a turn."""
