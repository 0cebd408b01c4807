# kubectl apply -f sweeps/rayjob.yaml
#
# A sweep as a KubeRay job: a head that only drives, and up to eight GPU workers that start and stop
# with the work. Build the image from the Dockerfile, and fill in the values in capitals. The volume
# holds your images in `photos/`, and gets the output, so every pod must be able to write to it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: adaptsweep
spec:
  entrypoint: >-
    adaptsweep run /data/photos --out /data/runs/photos
    --set resources.autoscale=true --set resources.gpu=0.25
  backoffLimit: 2  # A new try resumes the sweep.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 60}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          restartPolicy: Never
          securityContext: &user {runAsUser: 1000, fsGroup: 1000}
          volumes: &volumes
            - {name: data, persistentVolumeClaim: {claimName: READ_WRITE_MANY_CLAIM}}
          containers:
            - name: head
              image: &image REGISTRY/adaptsweep:0.3.0
              volumeMounts: &mounts [{name: data, mountPath: /data}]
              resources:
                limits: {cpu: 4, memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            volumes: *volumes
            containers:
              - name: worker
                image: *image
                volumeMounts: *mounts
                resources:
                  limits: {cpu: 7, memory: 28Gi, nvidia.com/gpu: 1}
